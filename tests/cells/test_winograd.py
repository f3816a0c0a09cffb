import pytest
import torch

from cellmri.cells.nets.winograd import convolved_relu


@pytest.mark.parametrize(
    ("inputs", "outputs", "size"),
    [(32, 32, (8, 8, 12)), (48, 70, (5, 6, 7)), (33, 33, (4, 52, 44)), (64, 64, (9, 3, 270))],
)
def test_it_is_torchs_convolution_at_any_width(inputs, outputs, size):
    torch.manual_seed(0)
    layer = torch.nn.Conv3d(inputs, outputs, 3, padding=1)
    maps = torch.randn(2, inputs, *size).contiguous(memory_format=torch.channels_last_3d)
    with torch.no_grad():
        expected = layer(maps).relu()
        torch.testing.assert_close(convolved_relu(maps, layer.weight, layer.bias), expected, atol=3e-4, rtol=0)


@pytest.mark.parametrize("shape", [(1, 1, 1), (12, 8, 40), (5, 7, 9), (3, 70, 13), (9, 3, 270)])
@pytest.mark.parametrize("outputs", [5, 7])
def test_it_is_torchs_convolution_at_any_size(shape, outputs):
    torch.manual_seed(0)
    maps, layer = torch.randn(2, *shape, 5).movedim(-1, 1), torch.nn.Conv3d(5, outputs, 3, padding=1)
    with torch.no_grad():
        torch.testing.assert_close(layer(maps).relu(), convolved_relu(maps, *layer.parameters()), atol=1e-4, rtol=0)


def test_a_broken_weight_is_not_hidden_by_the_relu():
    weight = torch.full((4, 32, 3, 3, 3), torch.nan)
    assert convolved_relu(torch.ones(1, 32, 4, 4, 4), weight, torch.zeros(4)).isnan().all()
