"""What every runner has to do. tests/test_conformance.py runs it for each, in each fork mode."""
