import pytest
import torch

from cellmri.cells.nets.winograd import convolved_relu


@pytest.mark.parametrize(
    ("inputs", "outputs", "size"),
    [(32, 32, (8, 8, 12)), (5, 7, (1, 1, 1)), (48, 70, (5, 6, 7)), (33, 33, (4, 52, 44)), (64, 64, (9, 3, 270))],
)
def test_it_is_torchs_convolution_at_any_size_and_width(inputs, outputs, size):
    torch.manual_seed(0)
    layer = torch.nn.Conv3d(inputs, outputs, 3, padding=1)
    maps = torch.randn(2, inputs, *size).contiguous(memory_format=torch.channels_last_3d)
    with torch.no_grad():
        expected = layer(maps).relu()
        torch.testing.assert_close(convolved_relu(maps, layer.weight, layer.bias), expected, atol=3e-4, rtol=0)


def test_a_broken_weight_is_not_hidden_by_the_relu():
    weight = torch.full((4, 32, 3, 3, 3), torch.nan)
    assert convolved_relu(torch.ones(1, 32, 4, 4, 4), weight, torch.zeros(4)).isnan().all()
