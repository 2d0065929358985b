"""A new copy of a dataset against a stored one. `data fetch` and `paper run` both compare them here.

The result has the stored history, the new copy's word on every day that the copy covers, and one basis of prices
throughout. Merging the same copy twice changes nothing the second time.
"""
