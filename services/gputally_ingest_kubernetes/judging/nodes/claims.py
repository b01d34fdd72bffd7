"""Devices that a pod gets through DRA. Each request becomes a resource that every node has some of."""

from collections.abc import Iterator

from gputally_core.states.usage import take_counters
from gputally_ingest_kubernetes.facts.hosts import DraUnit, Host
from gputally_ingest_kubernetes.judging.context import Context, StoppedError
from gputally_ingest_kubernetes.judging.nodes.parts import CLAIMED, Part, Room
from gputally_ingest_kubernetes.judging.wording import did_you_mean
from gputally_ingest_kubernetes.objects import policy_schema as policy
from gputally_ingest_kubernetes.objects.device_selectors import selects
from gputally_ingest_kubernetes.objects.dra_schema import DeviceRequest, DeviceRequests, expressions
from gputally_ingest_kubernetes.objects.specs import untolerated
from gputally_ingest_kubernetes.records.kinds import CLAIM, CLASS, SLICE
from gputally_ingest_kubernetes.records.optional_kinds import CLAIM_TEMPLATE
from gputally_ingest_kubernetes.workloads.types import PodSet


def new_claims(context: Context, pods: PodSet) -> Iterator[tuple[DeviceRequests, int]]:
    """The claims that submitting these pods would create, and how many of each."""
    for each in pods.spec.resource_claims or ():
        template = each.resource_claim_template_name or ""
        if found := context.find(CLAIM_TEMPLATE, policy.ResourceClaimTemplate, template, pods.namespace):
            yield found.spec.spec.devices, pods.count
        elif f"{pods.namespace}/{each.resource_claim_name}" not in context.cluster.claims and (
            claim := context.find(CLAIM, policy.ResourceClaim, each.resource_claim_name or "", pods.namespace)
        ):
            yield claim.spec.devices, 1


class Claims:
    def __init__(self, context: Context, room: Room, parts: list[Part]) -> None:
        self._context = context
        self._room = room
        self._parts = parts
        self._requests: dict[str, DeviceRequest] = {}
        self._drawn_on: dict[tuple[str, str], str] = {}
        """By node and device or counter, the resource that counts on it."""

    async def add_needs(self) -> None:
        context, cluster = self._context, self._context.cluster
        for part in self._parts:
            pods = part.pods.pods
            for name in [name for name in part.needs if "/" in name and cluster.served_by_dra(name)]:
                await self._serve_extended(name)
            for each in pods.spec.resource_claims or ():
                if not cluster.knows_all(SLICE):
                    context.doubt("It claims devices through DRA, and resourceslices were not read")
                elif each.resource_claim_name:
                    await self._shared(part, each.resource_claim_name)
                elif template := context.require(
                    CLAIM_TEMPLATE,
                    policy.ResourceClaimTemplate,
                    each.resource_claim_template_name or "",
                    pods.namespace,
                    reason="refused",
                ):
                    await self._add(part, template.spec.spec.devices)

    async def _shared(self, part: Part, name: str) -> None:
        context, namespace = self._context, part.pods.pods.namespace
        record = context.cluster.claims.get(f"{namespace}/{name}")
        own = context.find(CLAIM, policy.ResourceClaim, name, namespace)
        what = f"ResourceClaim {context.shown(name)}"
        if record and record.allocated and record.pools:
            slices = (each for pool in record.pools for each in context.cluster.slices_in.get(pool, {}).values())
            nodes = {node for each in slices for node in each.nodes}
            cause = f"Its {what} is allocated on another node"
            part.bar("selector", lambda index: self._room.hosts[index].name not in nodes, cause)
        elif not (devices := record.requests if record else own and own.spec.devices):
            if not record and context.cluster.knows_all(CLAIM):
                raise StoppedError("refused", f"The namespace {namespace} has no {what}")
            context.doubt(f"Its {what} was not checked")
        else:
            claims = [(each.count, each.pods.spec.resource_claims or ()) for each in self._parts]
            if sum(count for count, named in claims for claim in named if claim.resource_claim_name == name) > 1:
                context.doubt(f"Several pods share its {what}, which was not checked")
            else:
                await self._add(part, devices)

    async def _add(self, part: Part, devices: DeviceRequests) -> None:
        context = self._context
        if devices.constraints:
            context.doubt("A claim has constraints between its devices, which were not checked")
        for given in devices.requests or ():
            request = given.exactly or given
            name = request.device_class_name or ""
            if given.first_available or request.admin_access or request.capacity or request.allocation_mode == "All":
                context.doubt(
                    "A claim uses firstAvailable, adminAccess, capacity or allocationMode: All; it was not checked"
                )
            elif name not in context.cluster.classes and context.cluster.knows_all(CLASS):
                hint = did_you_mean(name, context.cluster.classes)
                raise StoppedError("refused", f"There is no DeviceClass {name[:253]}{hint}")
            elif not context.kinds.dra.wanted_by(DeviceRequests([request]))[0]:
                context.doubt(f"It claims devices of {name[:253]}, which are not GPUs and were not checked")
            else:
                resource = await self._resource(request)
                part.needs[resource] = part.needs.get(resource, 0) + (request.count or 1)

    async def _resource(self, request: DeviceRequest) -> str:
        alike = DeviceRequest("", request.device_class_name, None, None, request.selectors, request.tolerations)
        if known := next((name for name, other in self._requests.items() if other == alike), None):
            return known
        name = f"{'matching ' * bool(request.selectors)}{CLAIMED}{request.device_class_name}"
        name += f" (request {len(self._requests) + 1})" * (name in self._requests)
        self._requests[name] = alike
        self._room.define(name, *await self._columns(name, alike))
        return name

    async def _serve_extended(self, resource: str) -> None:
        """Where no device plugin offers the resource, its DeviceClass does."""
        served = [name for name, each in self._context.cluster.classes.items() if each.extended_resource == resource]
        if resource in self._requests:
            return
        self._requests[resource] = DeviceRequest(
            resource, served[0] if served else ".".join(reversed(resource.split("/")))
        )
        now, empty = await self._columns(resource, self._requests[resource])
        plugin_now, plugin_empty = self._room.of(resource, "now"), self._room.of(resource, "empty")
        if not served and any(units and not offered for units, offered in zip(empty, plugin_empty, strict=True)):
            self._context.doubt(f"Whether DRA serves {resource} is not known, since deviceclasses were not read")
        now = [plugin if offered else dra for plugin, offered, dra in zip(plugin_now, plugin_empty, now, strict=True)]
        self._room.define(resource, now, [plugin or dra for plugin, dra in zip(plugin_empty, empty, strict=True)])

    async def _columns(self, resource: str, request: DeviceRequest) -> tuple[list[int], list[int]]:
        now, empty = [], []
        for host in self._room.hosts:
            units = [unit for unit in host.units if self._matches(request, unit)]
            usable = [
                u
                for u in units
                if not (u.held or u.device.faults or untolerated(u.device.taints, request.tolerations or []))
            ]
            now.append(_fitting(host, usable, [unit for unit in host.units if unit.held]))
            empty.append(_fitting(host, units, []))
            for name in (name for unit in usable for name in (unit.device.id, *unit.device.consumes)):
                if self._drawn_on.setdefault((host.name, name), resource) != resource:
                    self._context.doubt("Several of its requests compete for the same devices, which was not checked")
            if units:
                await self._context.pause()
        return now, empty

    def _matches(self, request: DeviceRequest, unit: DraUnit) -> bool:
        """A device that may match is counted, with a doubt."""
        device, name = unit.device, request.device_class_name
        known = self._context.cluster.classes.get(name or "")
        by_class = (
            selects(known.selectors, device.driver or "", unit.attributes) if known else device.device_class == name
        )
        by_request = by_class is not False and selects(
            expressions(request.selectors), device.driver or "", unit.attributes
        )
        if by_request is not False and (None in (by_class, by_request) or (known and known.fault)):
            self._context.doubt("A claim or its DeviceClass selects devices with CEL that gputally cannot evaluate")
        return by_request is not False


def _fitting(host: Host, units: list[DraUnit], held: list[DraUnit]) -> int:
    """Devices that overlap go first come, first served."""
    if not host.counters:
        return len(units)
    spare = dict(host.counters)
    for unit in held:
        spare |= {name: spare.get(name, 0) - amount for name, amount in unit.device.consumes.items()}
    return sum(take_counters(spare, unit.device.consumes) for unit in units)
