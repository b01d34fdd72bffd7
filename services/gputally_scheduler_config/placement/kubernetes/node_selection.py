"""The selector that admits the nodes with the right GPUs and no others, from the labels that they really have."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from gputally.facts import Device
from gputally_core.label_schemes import INSTANCE_TYPE_LABELS, MEMORY_LABELS, SHARING_LABELS
from gputally_core.wording import listed
from gputally_scheduler_config.documents import Document
from gputally_scheduler_config.placement.kubernetes.model_labels import HOSTNAME, guessed_requirement, model_keys
from gputally_scheduler_config.placement.target import Offer, Target

_NAME = "metadata.name"
_Test = tuple[str, str | None]
"""A label's key and value; None where the node must lack it."""


def node_selection(target: Target, site_keys: Sequence[str]) -> tuple[Document, list[str]]:
    """The fields of a pod's spec, and notes. `site_keys` are the site's own model labels."""
    if not target.right:
        return _for_absent_nodes(target, site_keys)
    wrong = [_labels(offer) for offer in target.wrong]
    terms: list[tuple[_Test, ...]] = []
    for offer in target.right:
        labels = _labels(offer)
        if not any(_passes(labels, term) for term in terms):
            terms.append(_term(target, offer, wrong, site_keys))
    notes = []
    if any(key in (HOSTNAME, _NAME) for term in terms for key, _ in term):
        notes.append("No label identifies these nodes, so the selector lists their names. It will not match new nodes.")
    if both := sorted({offer.facts.name for offer in target.right} & {offer.facts.name for offer in target.wrong}):
        notes.append(
            f"On {listed(both)} the pod may get another model, since one resource holds several. "
            "Under HAMi, add the annotation nvidia.com/use-gputype."
        )
    return _spec_fields(_merged(terms)), notes


def machine_selection(target: Target) -> list[_Test]:
    """The instance type, as the nodes spell it."""
    if not (machine_type := target.wanted.shape.machine_type):
        return []
    for facts in target.inventory.facts:
        for key in INSTANCE_TYPE_LABELS:
            if facts.labels.get(key, "").lower() == machine_type.lower():
                return [(key, facts.labels[key])]
    return [(INSTANCE_TYPE_LABELS[0], machine_type)]


def _labels(offer: Offer) -> dict[str, str]:
    return {**offer.facts.labels, _NAME: offer.facts.name}


def _passes(labels: Mapping[str, str], term: Sequence[_Test]) -> bool:
    return all(labels.get(key) == value for key, value in term)


def _term(target: Target, offer: Offer, wrong: list[dict[str, str]], site_keys: Sequence[str]) -> tuple[_Test, ...]:
    labels = _labels(offer)
    typed = [key for key in INSTANCE_TYPE_LABELS if key in labels][:1]
    itself = HOSTNAME if HOSTNAME in labels else _NAME
    naming = model_keys(labels, site_keys)
    keys = typed[:] if target.wanted.shape.machine_type else []
    # Even if every node has the right GPUs today, tomorrow's may not.
    if target.names_hardware:
        keys += _hardware_keys(target, offer.devices[0], labels, naming) or typed or [itself]
    term: list[_Test] = [(key, labels[key]) for key in dict.fromkeys(keys)]

    choices = [*SHARING_LABELS, *naming, *MEMORY_LABELS, *typed]
    while wrong := [each for each in wrong if _passes(each, term)]:
        excluded = {key: sum(each.get(key) != labels.get(key) for each in wrong) for key in choices}
        key = max(choices, key=excluded.__getitem__)
        if not excluded[key]:
            return ((itself, labels[itself]),)
        term.append((key, labels.get(key)))
    return tuple(term)


def _hardware_keys(target: Target, device: Device, labels: Mapping[str, str], naming: list[str]) -> list[str]:
    named = {key: target.catalogue.identify(labels[key]) for key in naming}
    exact = [key for key, unit in named.items() if (unit.model, unit.memory_gb) == (device.model, device.memory_gb)]
    keys = (exact or [key for key, unit in named.items() if unit.model == device.model] or naming)[:1]
    if not exact and (any(option.memory_gb for option in target.wanted.options) or target.wanted.shape.min_gpu_memory):
        keys += [key for key in (*MEMORY_LABELS, *INSTANCE_TYPE_LABELS) if key in labels][:1]
    return keys


def _requirement(key: str, values: Sequence[str | None], operator: str = "In") -> Document:
    if values[0] is None:
        return {"key": key, "operator": "DoesNotExist"}
    return {"key": key, "operator": operator, "values": sorted(map(str, values))}


def _merged(terms: list[tuple[_Test, ...]]) -> list[list[Document]]:
    """Terms that differ only in the value of their first label become one."""
    if () in terms:
        return []
    values: dict[tuple[str, bool | str, tuple[_Test, ...]], list[str | None]] = defaultdict(list)
    for term in terms:
        key, value = term[0]
        # A field's requirement takes only one value.
        values[key, str(value) if key == _NAME else value is None, term[1:]].append(value)
    return [
        [_requirement(key, firsts), *(_requirement(other, [value]) for other, value in rest)]
        for (key, _, rest), firsts in values.items()
    ]


def _spec_fields(terms: list[list[Document]]) -> Document:
    """What every term demands goes into `nodeSelector`, which people know best; the rest is an affinity."""
    common = [
        each
        for each in (terms[0] if terms else [])
        if each["operator"] == "In" and len(each["values"]) == 1 and each["key"] != _NAME
        if all(each in term for term in terms)
    ]
    fields: Document = {"nodeSelector": {each["key"]: each["values"][0] for each in common}} if common else {}
    rest = [[each for each in term if each not in common] for term in terms]
    if rest and all(rest):
        required = {"nodeSelectorTerms": [_selector_term(term) for term in rest]}
        fields["affinity"] = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}
    return fields


def _selector_term(requirements: list[Document]) -> Document:
    term: Document = {}
    for each in requirements:
        term.setdefault("matchFields" if each["key"] == _NAME else "matchExpressions", []).append(each)
    return term


def machine_fields(target: Target) -> Document:
    return {"nodeSelector": dict(tests)} if (tests := machine_selection(target)) else {}


def _for_absent_nodes(target: Target, site_keys: Sequence[str]) -> tuple[Document, list[str]]:
    """No node matches, so the job must wait for one and meanwhile land on none of the others."""
    term = [_requirement(key, [value]) for key, value in machine_selection(target)]
    notes, wrong = [], target.wrong
    if target.names_hardware and not term and (guess := guessed_requirement(target, site_keys)):
        term.append(guess)
        notes.append(
            f"No node shows how {target.wanted.noun} would be labelled, so the value of {guess['key']} is a guess. "
            "Check it against the node pool, or name a machine_type."
        )
        wrong = [offer for offer in wrong if offer.facts.labels.get(guess["key"]) in guess["values"]]
    shunned: dict[str, set[str]] = defaultdict(set)
    for labels in map(_labels, wrong):
        telling = [
            key
            for key in model_keys(labels, site_keys)
            if (unit := target.catalogue.identify(labels[key])).kind not in ("whole", target.wanted.kind)
            or target.wanted.model not in (None, unit.model)
        ]
        key = telling[0] if telling else HOSTNAME if HOSTNAME in labels else _NAME
        shunned[key].add(labels[key])
    term += [_requirement(_NAME, [name], "NotIn") for name in sorted(shunned.pop(_NAME, ()))]
    term += [_requirement(key, list(values), "NotIn") for key, values in shunned.items()]
    return _spec_fields([term] if term else []), notes
