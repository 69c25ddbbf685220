"""The standard concepts that describe a person or the status of a diagnosis."""

from typing import Any

SEXES: dict[str, Any] = {
    "8507": "M",
    "8532": "F",
    # All of Us has its own concepts for both, and for a question that was skipped or declined.
    "45880669": "M",
    "45878463": "F",
    **dict.fromkeys(("0", "8521", "8551", "8570", "903079", "903096", "1177221", "4124462")),
    **dict.fromkeys(("46273637", "2000000009")),
}

RACES = {
    **dict.fromkeys((8527, *range(38003614, 38003617)), "white"),
    **dict.fromkeys((8516, *range(38003598, 38003610)), "black"),
    **dict.fromkeys((8515, *range(38003574, 38003598)), "asian"),
    38003579: "chinese",
    **dict.fromkeys((8557, 8657, 38003572, 38003573, *range(38003610, 38003614)), "other"),
    **dict.fromkeys((1546847, 44814659, 4212311), "mixed"),
}
RACE_ANCESTORS = (8557, 8657, 8527, 8516, 8515, 38003579)
"""Their descendants belong to the same group. The narrowest comes last, and wins."""

UNCONFIRMED = ("32899", "4033240", "32892", "32904", "32905", "32910")
"""Preliminary diagnoses, those still to be made, and referrals."""

IS_PRIMARY = {
    **dict.fromkeys(("32901", "32902", "32903"), True),
    **dict.fromkeys(("32907", "32908", "32909"), False),
}
