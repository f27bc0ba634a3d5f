"""The kernel fits of the campaign."""

from experiments.untidy.trial import Case

CASES: list[Case] = []
