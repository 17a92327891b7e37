"""What a recording says of its channels and stretches: which to leave out, and where they lie."""

import re
from typing import Any

import numpy as np

from nica_lightning.data.files.sheet import listed
from nica_lightning.data.signals.channels import Channels, extra
from nica_lightning.errors import require, warn

# MNE's names for the kinds of channel that measure the brain, and are unmixed.
_BRAIN = re.compile(r"eeg|mag|grad|seeg|ecog|dbs|csd|hb[or]|fnirs_.*")
# Most formats give every channel the kind `eeg`, and leave its role to its name.
_TRIGGER = re.compile(r"(status|trig(ger)?|markers?|events?|stim?)[ _-]?\d*", re.IGNORECASE)
_REFERENCE = re.compile(r"(.*[^a-z])?[hvlr]?(eog|ecg|ekg|emg).*|ref", re.IGNORECASE)
_OLD_NAMES = {"t3": "t7", "t4": "t8", "t5": "p7", "t6": "p8"}
_DECORATION = re.compile(r"^eeg |-(ref|le|avg?)$|\.+$")
"""Around an electrode's name, as in `EEG Fp1-REF` or `Cz..`. A bipolar `Fp1-F7` has no place."""
_JOINS = ("edge", "boundary", "new segment")
"""How MNE, EEGLAB and BrainVision mark the place where two pieces of a recording were joined."""


def channels_to_skip(channels: Channels, among: list[str]) -> list[str]:
    """The trigger, reference and bad channels `among` some, which are named in a warning.

    Reference channels are fitted after all where fewer than two others would remain, as in a
    recording of ECG leads alone.
    """
    raw = channels.raw  # Without one, as from a .mat file, only the names tell.
    roles: dict[str, list[str]] = {"trigger": [], "reference": [], "bad": []}
    kinds = {} if raw is None else dict(zip(raw.ch_names, raw.get_channel_types(), strict=True))
    for name in among:
        kind = kinds.get(name, "eeg")
        if kind == "stim" or _TRIGGER.fullmatch(name):
            roles["trigger"].append(name)
        elif raw is not None and name in raw.info["bads"]:
            roles["bad"].append(name)
        elif _REFERENCE.fullmatch(name) or not _BRAIN.fullmatch(kind):
            roles["reference"].append(name)
    if len(among) - sum(map(len, roles.values())) < 2:
        del roles["reference"]
    if said := [f"the {role} channel(s) {listed(names)}" for role, names in roles.items() if names]:
        warn(f"{channels.name}: left {' and '.join(said)} out of the fit.")
    skipped = [name for names in roles.values() for name in names]
    require(
        len(skipped) < len(among),
        f"{channels.name} has only trigger and bad channels. Name some in --data.columns.",
    )
    return skipped


def marked_bad(raw: Any) -> tuple[np.ndarray, list[str]]:
    """Which samples lie under a `BAD` annotation or at a join, and those annotations' names."""
    bad, names, rate = np.zeros(raw.n_times, dtype=bool), [], raw.info["sfreq"]
    events = raw.annotations
    for onset, duration, name in zip(
        events.onset, events.duration, events.description, strict=True
    ):
        text = name.lower().removeprefix("comment/")  # As MNE exports it to BrainVision.
        if text.startswith(("bad", *_JOINS)):
            # The duration of a join is that of the piece that was cut out.
            length = 0 if text.startswith(_JOINS) else np.nan_to_num(duration)
            start = max(round((onset - raw.first_time) * rate), 0)
            bad[start : start + max(round(length * rate), 1)] = True
            names.append(str(name))
    return bad, list(dict.fromkeys(names))


def places(raw: Any, columns: list[str]) -> dict[str, np.ndarray]:
    """The places of the EEG channels among `columns`, or else of the magnetometers.

    EDF and BDF store none, but a name of the 10-20 system is a place.
    """
    kinds = dict(zip(raw.ch_names, raw.get_channel_types(), strict=True))
    known = {
        channel["ch_name"]: channel["loc"][:3].copy()
        for channel in raw.info["chs"]
        if channel["ch_name"] in columns and np.linalg.norm(channel["loc"][:3]) > 0
    }
    eeg, magnetic = ({n: at for n, at in known.items() if kinds[n] == k} for k in ("eeg", "mag"))
    return eeg or magnetic or _standard_places([name for name in columns if name in kinds])


def _standard_places(columns: list[str]) -> dict[str, np.ndarray]:
    cap = extra("mne").channels.make_standard_montage("easycap-M1").get_positions()["ch_pos"]
    known = {name.lower(): place for name, place in cap.items()}
    known |= {old: known[new] for old, new in _OLD_NAMES.items()}
    names = {name: _DECORATION.sub("", name.lower()) for name in columns}
    return {name: known[bare] for name, bare in names.items() if bare in known}
