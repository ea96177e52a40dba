"""Small random models of each of Transformers' segmentation architectures, and its own masks."""

import re

import numpy as np
import torch
import transformers
from PIL import Image
from transformers.models.auto import image_processing_auto, modeling_auto

import human_parsers
from tests.support import photo

ARCHITECTURES = (
    modeling_auto.MODEL_FOR_SEMANTIC_SEGMENTATION_MAPPING_NAMES
    | modeling_auto.MODEL_FOR_UNIVERSAL_SEGMENTATION_MAPPING_NAMES
)
SHAPES = [(50, 83), (121, 70)]

STAGES = {"out_features": ["stage1", "stage2", "stage3", "stage4"], "depths": [1] * 4}
VIT = {"hidden_size": 16, "num_hidden_layers": 4, "num_attention_heads": 1, "intermediate_size": 16}
VIT |= {"image_size": 64}
BEIT = VIT | {"out_indices": [1, 2, 3, 4], "auxiliary_channels": 8}
NECK = {"neck_hidden_sizes": [8] * 4, "fusion_hidden_size": 8}
SWIN = {"model_type": "swin", "embed_dim": 8, "num_heads": [1] * 4, **STAGES}
RESNET = {"model_type": "resnet", "hidden_sizes": [8] * 4, "embedding_size": 8, **STAGES}
DECODER = {"encoder_layers": 1, "decoder_layers": 2, "num_queries": 8}
DETR = DECODER | {"encoder_ffn_dim": 8, "decoder_ffn_dim": 8}
ATROUS = {"output_stride": 8, "aspp_out_channels": 16, "atrous_rates": [1, 2, 3]}
EOMT = VIT | {"num_queries": 8, "num_blocks": 1}
SAPIENS_HEAD = {"upsample_out_channels": [8], "conv_out_channels": [8]}
TIPS = {
    "model_type": "tipsv2_vision_model",
    "out_indices": [1, 2, 3, 4],
    "reshape_hidden_states": False,
}
SMALL = {
    "beit": BEIT,
    "data2vec-vision": BEIT | {"out_indices": [0, 1, 2, 3]},
    "dpt": VIT | NECK | {"backbone_out_indices": [0, 1, 2, 3]},
    "mobilenet_v2": {"depth_multiplier": 0.25, "output_stride": 8},
    "mobilevit": ATROUS | {"hidden_sizes": [8] * 3, "neck_hidden_sizes": [8] * 7},
    "mobilevitv2": ATROUS | {"width_multiplier": 0.25},
    "sapiens2": VIT | {"head_config": SAPIENS_HEAD, "num_key_value_attention_heads": 1},
    "segformer": {"hidden_sizes": [8] * 4, "num_attention_heads": [1] * 4, "depths": [1] * 4},
    "tipsv2_dpt": NECK | {"backbone_config": VIT | TIPS},
    "upernet": {"backbone_config": RESNET, "hidden_size": 8, "auxiliary_in_channels": 8},
    "detr": DETR | {"backbone_config": RESNET, "d_model": 128},
    "eomt": EOMT,
    "eomt_dinov3": EOMT,
    "mask2former": DECODER
    | dict.fromkeys(["feature_size", "mask_feature_size", "hidden_dim"], 32)
    | {"backbone_config": SWIN},
    "maskformer": {"backbone_config": RESNET, "decoder_config": DETR | {"model_type": "detr"}},
    "oneformer": DECODER | {"backbone_config": SWIN, "text_encoder_n_ctx": 4},
    "videomt": EOMT,
}
SQUARE = {"size": {"height": 64, "width": 64}}
BOUNDS = {"size": {"shortest_edge": 64, "longest_edge": 100}}
CROP = {"size": {"shortest_edge": 72}, "crop_size": {"height": 64, "width": 64}}
PATCHES = {"size": {"shortest_edge": 64, "longest_edge": None}, "do_split_image": True}
SIZES = dict.fromkeys(["mobilenet_v2", "mobilevit", "mobilevitv2"], CROP)
SIZES |= dict.fromkeys(["detr", "mask2former", "maskformer", "oneformer"], BOUNDS)
SIZES |= dict.fromkeys(["eomt", "eomt_dinov3"], PATCHES)


def processor_class(architecture):
    names = image_processing_auto.IMAGE_PROCESSOR_MAPPING_NAMES[architecture]
    return getattr(transformers, names.get("pil") or names["torchvision"])


def small_network(architecture, seed=0, **settings):
    """With weights large enough for its masks to depend on the image."""
    torch.manual_seed(seed)
    settings = SMALL.get(architecture, VIT) | {"num_labels": 5} | settings
    config = transformers.AutoConfig.for_model(architecture, **settings)
    network = getattr(transformers, ARCHITECTURES[architecture])(config)
    for name, weight in network.named_parameters():
        if weight.ndim > 1:
            torch.nn.init.kaiming_normal_(weight)
            if re.search(r"(encoder|cross|self)_attn\.(o|out)_proj|fc2", name):
                weight.data *= 0.2  # or every query would become the same
            if re.search(r"quer(y|ies)(_\w+)?\.weight", name):
                weight.data *= 10
            if architecture == "detr" and "encoder_attn" in name:
                weight.data *= 20  # its queries start as zeros, and differ only in where they look
            if "fpn_adapter" in name:
                weight.data *= 0.001
            if name == "mask_head.conv1.conv.weight":
                weight.data[:, -config.decoder_attention_heads :] *= 1e6  # the channels that say so
    return network


def saved(architecture, folder, processing=None, processor_of=None, **settings):
    """Transformers writes a model whose masks have shapes. Gives the network and the processor."""
    processing = SIZES.get(architecture, SQUARE) | (processing or {})
    processor = processor_class(processor_of or architecture)(**processing)
    pixels = processor([Image.fromarray(photo(64, 64, k)) for k in range(4)], return_tensors="pt")
    for seed in range(30):
        network = small_network(architecture, seed, **settings)
        with torch.no_grad():
            torch.optim.swa_utils.update_bn([pixels["pixel_values"]], network)
            if architecture == "detr":  # one class would be every query's favourite
                classifier = network.detr.class_labels_classifier
                classifier.weight *= 10
                classifier.bias -= network.eval()(**pixels).logits.mean((0, 1))
        masks = (their_mask(network.eval(), processor, photo(*shape)) for shape in SHAPES)
        if all(np.bincount(mask.ravel()).max() < 0.95 * mask.size for mask in masks):
            network.save_pretrained(folder)
            processor.save_pretrained(folder)
            return network, processor
    raise AssertionError(f"every random {architecture} gives one class")


@torch.no_grad()
def their_mask(network, processor, image):
    output = network(**processor(Image.fromarray(image), return_tensors="pt"))
    return processor.post_process_semantic_segmentation(output, [image.shape[:2]])[0].numpy()


def check_masks(folder, network, processor):
    """Ours equal theirs, but for a tie that floats break otherwise."""
    parser = human_parsers.load(folder, device="cpu")
    for image in (photo(*shape) for shape in SHAPES):
        assert (parser(image) != their_mask(network, processor, image)).sum() <= 1
    return parser
