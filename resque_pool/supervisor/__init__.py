"""The Twisted shell around the policy: its loop, signals, reloads and hot swaps."""
