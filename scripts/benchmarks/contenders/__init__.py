"""The programs that race.py times, one for each engine."""
