"""A model in torch behind the engine's tokenizer and layouts: starting, running and saving it. Uses `engine`."""

from training.model.network import Mix, last_layer
from training.model.runtime import choose_torch_device, half_type, torch_runner
from training.model.saving import save_student, write_model_card
from training.model.starting import new_student
from training.model.student import Student, by_size
