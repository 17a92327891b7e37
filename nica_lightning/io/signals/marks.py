"""What a recording says of its channels: which to leave out, and where they lie."""

import re
from collections import defaultdict
from typing import Any

import numpy as np

from nica_lightning._support.errors import require, warn
from nica_lightning.io.signals.channels import extra
from nica_lightning.io.signals.stream import Stream
from nica_lightning.io.tables.sheet import listed

# MNE's names for the kinds of channel that measure the brain, and are unmixed.
_BRAIN = re.compile(r"eeg|mag|grad|seeg|ecog|dbs|csd|hb[or]|fnirs_.*")
# Most formats give every channel the kind `eeg`, and leave its role to its name.
_TRIGGER = re.compile(
    r"(status|trig(ger)?|(event )?markers?|events?|stim?)[ _-]?\d*", re.IGNORECASE
)
_REFERENCE = re.compile(r"(.*[^a-z])?[hvlr]?(eog|ecg|ekg|emg).*|ref", re.IGNORECASE)
_OTHER_SENSOR = re.compile(
    r"(s[ap]o2|temp(erature)?|resp(iration)?|pulse|pleth|ppg|hr|gsr|eda|(air)?flow|snore|thorax"
    r"|position|photic|light|sound|acc(el)?[xyz]?|gyro[xyz]?|battery)([^a-z].*)?",
    re.IGNORECASE,
)
_MICRO = ("u", "micro", "\u00b5", "\u03bc", "\xc2\xb5", "\xce\xbc", "\x83\xca")
"""The last three are what Latin-1 makes of a µ in UTF-8 or Shift JIS."""
_PREFIXES = {"": 1.0, "m": 1e-3, "milli": 1e-3, "n": 1e-9, **dict.fromkeys(_MICRO, 1e-6)}
_VOLTS = {
    (prefix + volt).lower(): size
    for prefix, size in _PREFIXES.items()
    for volt in ("v", "volt", "volts")
}
_ELECTRODE = re.compile(r"eeg.*|(fp|af|f[ct]?|cp?|tp?|po?|o)(\d+|z)\b.*", re.IGNORECASE)
"""Names such as `EEG 3`, `Fp1` or `C3-M2`."""
_OLD_NAMES = {"t3": "t7", "t4": "t8", "t5": "p7", "t6": "p8"}
_DECORATION = re.compile(r"^eeg |-(ref|le|avg?)$|\.+$")
"""Around an electrode's name, as in `EEG Fp1-REF` or `Cz..`. A bipolar `Fp1-F7` has no place."""
_FEWEST_CHANNELS = 2
"""Fewer cannot be unmixed."""


def channels_to_skip(stream: Stream, among: list[str], needed: list[str]) -> list[str]:
    """Those `among` some channels that stay out of a fit, which are named in a warning.

    They are triggers, bad channels, references, and those of another kind, unit or rate than the
    rest. References are fitted after all where too few others would remain, as in a recording of
    ECG leads alone. The `needed` channels are never skipped.
    """
    kinds = kinds_of(stream)
    bads = [] if stream.raw is None else stream.raw.info["bads"]
    triggers = [name for name in among if is_trigger(name, kinds[name])]
    usable = [name for name in among if name not in triggers and name not in bads]
    references = [name for name in usable if _REFERENCE.fullmatch(name)]
    brain = [
        name
        for name in usable
        if _BRAIN.fullmatch(kinds[name]) and not _OTHER_SENSOR.fullmatch(name)
        if name not in references
    ]
    choices = _alike(stream, brain), brain, _alike(stream, usable)
    fitted = next((names for names in choices if len(names) >= _FEWEST_CHANNELS), usable)
    skipped = [name for name in among if name not in fitted and name not in needed]
    require(
        len(skipped) < len(among),
        f"{stream.name} has only trigger and bad channels. Name some in --data.columns.",
    )
    roles = {
        "the trigger channel(s) {}": triggers,
        "the reference channel(s) {}": references,
        "the bad channel(s) {}": [name for name in bads if name not in triggers],
        "{}, of another kind, unit or rate,": [name for name in usable if name not in references],
    }
    left = {role: [name for name in names if name in skipped] for role, names in roles.items()}
    if said := [role.format(listed(names)) for role, names in left.items() if names]:
        warn(f"{stream.name}: left {' and '.join(said)} out of the fit.")
    return skipped


def kinds_of(stream: Stream) -> dict[str, str]:
    """MNE's kind of each channel. Without one, as from a .mat file, only its name tells."""
    if not has_own_info(stream):
        return dict.fromkeys(stream.names, "eeg")
    return dict(zip(stream.names, stream.raw.get_channel_types(), strict=True))


def has_own_info(stream: Stream) -> bool:
    """Whether `stream.raw` describes these channels, and not those that they were unmixed from."""
    return stream.raw is not None and stream.raw.ch_names == stream.names


def is_trigger(name: str, kind: str) -> bool:
    return kind == "stim" or _TRIGGER.fullmatch(name) is not None


def volts_in(unit: str) -> float | None:
    """The size of a unit of voltage, however it is spelt, and None for any other."""
    return _VOLTS.get(unit.strip().lower())


def in_volts(stream: Stream) -> list[bool]:
    """Whether each channel's values are volts."""
    if not has_own_info(stream):
        return [False] * len(stream.names)
    volt = extra("mne").io.constants.FIFF.FIFF_UNIT_V
    kinds = kinds_of(stream)
    return [
        channel["unit"] == volt and name not in stream.units and kinds[name] != "stim"
        for name, channel in zip(stream.names, stream.raw.info["chs"], strict=True)
    ]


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


def _alike(stream: Stream, names: list[str]) -> list[str]:
    """Of the groups of `names` that share a unit and a rate, the one that is most like an EEG."""
    groups = defaultdict(list)
    for name in names:
        unit = stream.units.get(name, "V")
        groups["V" if volts_in(unit) else unit, stream.rates.get(name, 0.0)].append(name)

    def rank(key: tuple[str, float]) -> tuple[float, ...]:
        (unit, rate) = key
        size = len(groups[key])
        electrodes = sum(_ELECTRODE.fullmatch(name) is not None for name in groups[key])
        return size >= _FEWEST_CHANNELS, electrodes, unit == "V", size, rate

    return groups[max(groups, key=rank)] if groups else []


def _standard_places(columns: list[str]) -> dict[str, np.ndarray]:
    cap = extra("mne").channels.make_standard_montage("easycap-M1").get_positions()["ch_pos"]
    known = {name.lower(): place for name, place in cap.items()}
    known |= {old: known[new] for old, new in _OLD_NAMES.items()}
    names = {name: _DECORATION.sub("", name.lower()) for name in columns}
    return {name: known[bare] for name, bare in names.items() if bare in known}
