"""A short run of `make chaos`."""

from twisted.trial.unittest import SynchronousTestCase

from tests.chaos import Chaos


class ChaosTests(SynchronousTestCase):
    def test_every_job_is_accounted_for(self):
        wrongs, harm = Chaos(seed=1).run(jobs=6000, faults=60)
        self.assertEqual(wrongs, dict.fromkeys(wrongs, 0))
        self.assertTrue(all(harm.values()), harm)
