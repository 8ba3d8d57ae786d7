"""The asv suite: see docs/performance.md."""
