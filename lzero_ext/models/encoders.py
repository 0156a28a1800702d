"""One encoder for each key of an observation. Its input is a flattened stack of frames, (..., frames * size)."""

import math

import torch
from torch import Tensor, nn

from lzero_ext.models.config import ModelConfig
from lzero_ext.spaces.observations import ObservationField

MAX_BOARD_SIDE = 20  # a larger image is downsampled by default
MAX_DOWNSAMPLED_SIDE = 8


class VectorEncoder(nn.Module):
    """Standardizes its input. The trainer sets the statistics."""

    mean: Tensor
    mean_residual: Tensor  # what float32 loses of the mean of a float64 input
    std: Tensor
    is_downsampled = False

    def __init__(self, field: ObservationField, config: ModelConfig) -> None:
        super().__init__()
        self.input_size = self.output_size = config.frame_stack_num * math.prod(field.shape)
        for name, initial_value in (("mean", 0.0), ("mean_residual", 0.0), ("std", 1.0)):
            self.register_buffer(name, torch.full([self.input_size], initial_value))

    def set_statistics(self, mean: Tensor, std: Tensor) -> None:
        """`mean` and `std` are those of one frame."""
        frame_count = self.input_size // len(mean)
        for buffer, values in ((self.mean, mean), (self.mean_residual, mean - mean.float()), (self.std, std)):
            buffer.copy_(values.tile(frame_count))

    def standardize(self, observation: Tensor) -> Tensor:
        centered = observation - self.mean
        if centered.dtype == torch.float64:
            centered = centered.float() - self.mean_residual
        return centered / self.std

    def forward(self, observation: Tensor) -> Tensor:
        return self.standardize(observation)


class ImageEncoder(VectorEncoder):
    """A convolutional stem and residual blocks. The output is a flattened feature map, with its channels last."""

    def __init__(self, field: ObservationField, config: ModelConfig) -> None:
        super().__init__(field, config)
        assert field.image_shape is not None
        leading, height, width, trailing = field.image_shape
        self._shape = (config.frame_stack_num * leading, height, width, trailing)
        self.is_downsampled = max(height, width) > MAX_BOARD_SIDE if config.downsample is None else config.downsample
        channels, stem = self._shape[0] * trailing, list[nn.Module]()
        if (patch := config.patch_size) > 1:
            padding = max(-height % patch + 1, -width % patch + 1) // 2  # so that no pixel is dropped
            stem += [_create_conv(channels, config, patch, patch, padding), nn.ReLU(inplace=True)]
            channels, height, width = config.num_channels, *((side + 2 * padding) // patch for side in (height, width))
        while (is_too_large := self.is_downsampled and max(height, width) > MAX_DOWNSAMPLED_SIDE) or not stem:
            stride = 2 if is_too_large else 1
            stem += [_create_conv(channels, config, stride), nn.ReLU(inplace=True)]
            channels, height, width = config.num_channels, -(-height // stride), -(-width // stride)
        self.stem = nn.Sequential(*stem)
        self.blocks = nn.ModuleList(
            nn.Sequential(_create_conv(channels, config), nn.ReLU(inplace=True), _create_conv(channels, config))
            for _ in range(config.num_res_blocks)
        )
        self.output_size = channels * height * width

    def forward(self, observation: Tensor) -> Tensor:
        images = self.standardize(observation).reshape(-1, *self._shape).permute(0, 1, 4, 2, 3).flatten(1, 2)
        features = self.stem(images.contiguous(memory_format=torch.channels_last))  # the faster layout on a CPU
        for block in self.blocks:
            features = (features + block(features)).relu_()
        return features.permute(0, 2, 3, 1).reshape(*observation.shape[:-1], self.output_size)


def create_encoder(field: ObservationField, config: ModelConfig) -> VectorEncoder:
    if field.image_shape and config.model_type != "mlp" and config.encoder is None:
        return ImageEncoder(field, config)
    encoder = VectorEncoder(field, config)
    encoder.is_downsampled = bool(config.encoder and field.image_shape)  # a user's features of it are not decoded
    return encoder


def _create_conv(inputs: int, config: ModelConfig, stride: int = 1, kernel: int = 3, padding: int = 1) -> nn.Module:
    norm = [nn.BatchNorm2d(config.num_channels)] if config.norm_type == "BN" else []
    return nn.Sequential(nn.Conv2d(inputs, config.num_channels, kernel, stride, padding), *norm)
