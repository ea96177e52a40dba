"""Reports, tables, figures and the leaderboard, all computed from result files."""
