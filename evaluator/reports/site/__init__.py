"""The leaderboard, a static site that works offline, and the check of results submitted to it."""
