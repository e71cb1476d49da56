"""What a trainer keeps an eye on beside learning. Its state is part of the checkpoint."""

from adbandit.learning.watch.watch import Watch

__all__ = ["Watch"]
