"""Every kind of block. A new kind is a `Block` subclass listed here; the grammar does not change."""

from hsidsl.model.bridge import Bridge, Sampler, Schedule
from hsidsl.model.condition import Condition, Score
from hsidsl.model.coupling import SOURCES, Coupling, Field, Observe
from hsidsl.model.covariance import KERNELS, Covariance
from hsidsl.model.learning import Network, Training
from hsidsl.model.process import Process
from hsidsl.model.questions import FieldCondition, Quantity
from hsidsl.model.schema import Block, Constructor
from hsidsl.model.space import DOMAINS, Space

# In the order that they are read: a schema's validators see the blocks before it.
KINDS: dict[str, type[Block]] = {
    schema.kind: schema
    for schema in (
        Space,
        Coupling,
        Covariance,
        Schedule,
        Bridge,
        Sampler,
        Quantity,
        Process,
        Condition,
        Score,
        Network,
        Training,
    )
}

# A kind that both families have is listed above for a process, and here for a bridge.
ON_BRIDGES: dict[str, type[Block]] = {FieldCondition.kind: FieldCondition}
SCHEMAS = sorted((*ON_BRIDGES.values(), *KINDS.values()), key=lambda schema: list(KINDS).index(schema.kind))


def kinds_of(family: str) -> dict[str, type[Block]]:
    kinds = KINDS | ON_BRIDGES if family == "bridge" else KINDS
    return {kind: schema for kind, schema in kinds.items() if schema.family in (None, family)}


# The calls that keys take, for the manual and the editor.
CONSTRUCTORS: dict[str, type[Constructor]] = {
    **DOMAINS,
    **SOURCES,
    "field": Field,
    "observe": Observe,
    **KERNELS,
}
