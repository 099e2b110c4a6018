"""The policy, and the Twisted shell around it. Nothing here imports the app."""
