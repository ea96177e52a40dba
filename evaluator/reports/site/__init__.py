"""The leaderboard: a static site that needs no server and no network, and its check of entries."""
