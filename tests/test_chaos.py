"""A short run of `make chaos`."""

from twisted.trial.unittest import SynchronousTestCase

from tests.chaos import Chaos
from tests.languages import PHP, PYTHON, RUBY
from tests.support import slow


@slow
class ChaosTests(SynchronousTestCase):
    language = PYTHON

    def test_every_job_is_accounted_for(self):
        wrongs, harm = Chaos(1, self.language).run(jobs=3000, faults=40)
        self.assertEqual(wrongs, dict.fromkeys(wrongs, 0))
        self.assertTrue(harm["cut off and failed"] + harm["run again"], harm)
        self.assertTrue(harm["connections cut"], harm)


@slow
class PhpChaosTests(ChaosTests):
    language = PHP


@slow
class RubyChaosTests(ChaosTests):
    language = RUBY
