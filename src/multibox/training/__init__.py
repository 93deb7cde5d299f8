"""The mechanics of training: matching, losses, optimisers and the loop."""
