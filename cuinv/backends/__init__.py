"""The backends fill outputs from descriptions of memory. They never see the caller's arrays."""
