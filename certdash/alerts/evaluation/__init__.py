"""Decides which alerts are due, and for whom. Start at evaluate.py.

problems (what is wrong) -> routing (who is alerted) -> due -> incidents (the stored alerts)
"""
