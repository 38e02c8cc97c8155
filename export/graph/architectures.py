"""What differs between the encoder families whose graph we build."""

from dataclasses import dataclass, replace
from typing import Any

ACTIVATIONS = {"gelu", "gelu_new", "gelu_pytorch_tanh", "relu", "tanh"}


@dataclass(frozen=True)
class Names:
    """Where a family's checkpoints keep each layer. The defaults are BERT's."""

    layer: str = "encoder.layer"
    query: str = "attention.self.query"
    key: str = "attention.self.key"
    value: str = "attention.self.value"
    attention_out: str = "attention.output.dense"
    attention_norm: str = "attention.output.LayerNorm"
    expand: str = "intermediate.dense"
    contract: str = "output.dense"
    output_norm: str = "output.LayerNorm"
    pooler: str = "pooler.dense"
    classifier: str = "classifier"


@dataclass(frozen=True)
class Relative:
    """DeBERTa's relative positions."""

    buckets: int  # 0: one table row for each distance
    max_distance: int
    shares_projections: bool
    normalized: bool


@dataclass(frozen=True)
class Architecture:
    names: Names
    layers: int
    heads: int
    width: int
    max_positions: int
    activation: str
    pooler_activation: str
    epsilon: float
    absolute_positions: bool = True
    position_offset: int = 0
    relative: Relative | None = None
    convolution: tuple[str, int] | None = None  # activation and groups


def describe(config: dict[str, Any]) -> Architecture | None:
    """The architecture of `config.json`, or None if only torch can convert it."""
    family = FAMILIES.get(config.get("model_type", ""))
    found = family(config) if family else None
    if found is None or config.get("is_decoder") or config.get("position_embedding_type", "absolute") != "absolute":
        return None
    used = {found.activation, found.pooler_activation, found.convolution[0] if found.convolution else "tanh"}
    return found if used <= ACTIVATIONS else None


def _bert(config: dict[str, Any]) -> Architecture:
    return Architecture(
        names=Names(),
        layers=config["num_hidden_layers"],
        heads=config["num_attention_heads"],
        width=config["hidden_size"],
        max_positions=config.get("max_position_embeddings", 512),
        activation=config.get("hidden_act", "gelu"),
        pooler_activation="tanh",
        epsilon=config.get("layer_norm_eps", 1e-12),
    )


def _roberta(config: dict[str, Any]) -> Architecture:
    bert, offset = _bert(config), config.get("pad_token_id", 1) + 1
    names = Names(pooler="classifier.dense", classifier="classifier.out_proj")
    return replace(bert, names=names, position_offset=offset, max_positions=bert.max_positions - offset)


def _distilbert(config: dict[str, Any]) -> Architecture:
    return Architecture(
        names=Names(
            layer="transformer.layer",
            query="attention.q_lin",
            key="attention.k_lin",
            value="attention.v_lin",
            attention_out="attention.out_lin",
            attention_norm="sa_layer_norm",
            expand="ffn.lin1",
            contract="ffn.lin2",
            output_norm="output_layer_norm",
            pooler="pre_classifier",
        ),
        layers=config["n_layers"],
        heads=config["n_heads"],
        width=config["dim"],
        max_positions=config.get("max_position_embeddings", 512),
        activation=config.get("activation", "gelu"),
        pooler_activation="relu",
        epsilon=1e-12,
    )


def _deberta(config: dict[str, Any]) -> Architecture | None:
    bert = _bert(config)
    terms = config.get("pos_att_type") or []
    terms = {term.strip() for term in terms.lower().split("|")} if isinstance(terms, str) else set(terms)
    head_width = bert.width // bert.heads
    if (
        not config.get("relative_attention")
        or terms != {"c2p", "p2c"}
        or config.get("embedding_size", bert.width) != bert.width
        or config.get("attention_head_size", head_width) != head_width
    ):
        return None
    max_distance = config.get("max_relative_positions", -1)
    convolution = (config.get("conv_act", "tanh"), config.get("conv_groups", 1))
    return replace(
        bert,
        names=Names(
            query="attention.self.query_proj", key="attention.self.key_proj", value="attention.self.value_proj"
        ),
        pooler_activation=config.get("pooler_hidden_act", "gelu"),
        epsilon=config.get("layer_norm_eps", 1e-7),
        absolute_positions=config.get("position_biased_input", True),
        relative=Relative(
            buckets=max(config.get("position_buckets", 0), 0),
            max_distance=max_distance if max_distance > 0 else bert.max_positions,
            shares_projections=config.get("share_att_key", False),
            normalized="layer_norm" in config.get("norm_rel_ebd", "none").lower(),
        ),
        convolution=convolution if config.get("conv_kernel_size", 0) > 0 else None,
    )


FAMILIES = {
    "bert": _bert,
    "deberta-v2": _deberta,
    "distilbert": _distilbert,
    "roberta": _roberta,
    "xlm-roberta": _roberta,
}
