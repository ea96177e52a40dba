from .adoption import adopt as adopt
from .building import build as build
from .conversion import convert as convert
from .corrupting import corrupt as corrupt
