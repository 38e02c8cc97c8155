"""What to decide: the task and its file. Uses `io`, to read codebooks."""

from engine.task.blend import Blend, blend_path, unit
from engine.task.finding import GivenTask, find_task, no_task, required_task, task_flags, task_names, task_path
from engine.task.rule import Rule, SlowPatternError
from engine.task.task import DEFAULT_THRESHOLD, Label, Task, fill_template
from engine.task.writing import save_task, write_task
