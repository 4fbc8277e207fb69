"""Types, checks, settings and threads. Nothing here sees an AnnData."""
