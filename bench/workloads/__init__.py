"""The sixteen workloads in PyTorch. Each file has a twin in C++, with the same models, shapes and optimizers.

A workload is a function of `small`, which gives sizes that suit a CPU.
"""

from .bert import bert_ragged
from .classifiers import alexnet, lenet, mlp, mobilenet, resnet50, wrn16_10
from .gnn import gnn
from .llama import decode, llama, lora
from .nerf import nerf
from .sequence_models import gpt2, gru_ctc, lstm_lm
from .unet import unet

WORKLOADS = {f.__name__: f for f in (mlp, lenet, alexnet, wrn16_10, resnet50, lstm_lm, gru_ctc, gpt2,
                                     llama, lora, decode, bert_ragged, unet, mobilenet, gnn, nerf)}
