"""One trainer and one run format, for bridges and for conditions."""

from hsidsl.runtime.training import ranks
from hsidsl.runtime.training.devices import choose_device
from hsidsl.runtime.training.order import Order
from hsidsl.runtime.training.program import Program
from hsidsl.runtime.training.run import Run, Trained
from hsidsl.runtime.training.settings import probe
from hsidsl.runtime.training.task import Json, Task, Training
from hsidsl.runtime.training.trainer import train_task

__all__ = [
    "Json",
    "Order",
    "Program",
    "Run",
    "Task",
    "Trained",
    "Training",
    "choose_device",
    "probe",
    "ranks",
    "train_task",
]
