"""One trainer, for bridges and for conditions."""

from hsidsl.runtime.training.order import Order
from hsidsl.runtime.training.task import Task, Training
from hsidsl.runtime.training.trainer import train_task

__all__ = ["Order", "Task", "Training", "train_task"]
