"""Timing scripts. Each measures us beside a peer in one run, and fails if a target is missed."""
