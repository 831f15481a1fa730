"""Replay an export day by day, to show what the cards would have been. It needs no `fit` extra.

1. `dating`: each resource to facts, with the days on which each stood so.
2. `timeline`: one patient's facts to a chart for each day on which a clinician would look.
3. `replay`: those charts through the models and the quiet rules, under each of the `setups`.
4. `burden` counts the cards, and `accuracy` sets them against the `outcomes`.

`run` joins those. `tables` words the result, for the terminal and the `report` alike.
"""
