"""
Real processes and a real Redis under seeded faults, with every job accounted for by its number.

The seed fixes the jobs and the order of faults. Where each fault lands is up to the machine.
"""
