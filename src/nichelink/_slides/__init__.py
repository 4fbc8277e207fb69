"""Cohorts in pieces: lists of stores, or one table cut up for a cluster."""
