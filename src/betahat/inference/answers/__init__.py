"""Answers in the user's terms. Each is R beta + c, for rows R that its own file works out."""
