"""The variables of a job that outlast a call: finding them, and telling which ones it changes."""
