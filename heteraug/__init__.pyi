from .augment.composition import HeterAug as HeterAug
from .augment.fourier_waves import FourierWaves as FourierWaves
from .augment.grid_mask import GridMask as GridMask
from .augment.image_aware import ImageAwareAugment as ImageAwareAugment
from .augment.model_aware import ModelAwareAugment as ModelAwareAugment
from .augment.prime import Prime as Prime
from .finetuning import finetune as finetune
from .trainer import train as train
