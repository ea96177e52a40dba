"""Tables, figures and the leaderboard, all computed from results."""
