# %% [markdown]
# # Attention, one finding at a time
#
# A torn ligament shows in a handful of a study's thousands of tokens, and an average would drown it. Attention learns
# which tokens to average, and since an effusion and a fracture are in different places, each finding $c$ gets its own:
#
# $$s_{c,j} = \mathbf w_c^\top \tanh(V \mathbf h_j) / \sqrt{d} + a_{c,j}, \qquad
#   \beta_{c,j} = \frac{\exp s_{c,j}}{\sum_k \exp s_{c,k}}, \qquad
#   \mathbf r_c = \sum_j \beta_{c,j}\,\mathbf h_j.$$
#
# Here $d$ is the number of features, and $a$ is the token's prior, such as the atlas gives.
# A *pooling* maps tokens to the features $\mathbf r$, shaped (study, finding, feature), and the weights $\beta$, shaped
# (study, finding, token). Masked tokens get exactly no weight.

# %%
#| default_exp knee.model.pooling

# %%
#| exporti
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from cellmri.base.errors import InputError, did_you_mean
from cellmri.base.tables import name_key
from cellmri.knee.model.tokens import Tokens, position_code


# %%
#| exporti
def attention_scores(learnt: Tensor, tokens: Tokens) -> Tensor:
    """(study, finding, token) scores for a softmax, from a part's own (study, token, finding) ones."""
    scores = ((learnt.float() + tokens.prior) * tokens.sharpness).mT
    return scores.masked_fill(~tokens.mask[:, None], torch.finfo(scores.dtype).min)


def served(findings: Sequence[str], chosen: Sequence[str], setting: str) -> Tensor:
    """Which findings a specialist serves: those chosen, or all if none is."""
    for name in chosen:
        if name_key(name) not in map(name_key, findings):
            raise InputError(f"{setting}: the model has no finding '{name}'. {did_you_mean(name, findings)}")
    return torch.tensor([not chosen or name_key(name) in map(name_key, chosen) for name in findings])


class FlatAttention(nn.Module):
    """One softmax over all the tokens of a study."""

    def __init__(self, width: int, findings: int) -> None:
        super().__init__()
        self.score = nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, findings, bias=False))

    def scores(self, tokens: Tokens) -> Tensor:
        return attention_scores(self.score(tokens.features) / tokens.features.shape[-1] ** 0.5, tokens)

    def forward(self, tokens: Tokens) -> tuple[Tensor, Tensor]:
        attention = self.scores(tokens).softmax(dim=-1)
        return attention @ tokens.features, attention


# %% [markdown]
# ## Stack, then study
#
# Under one softmax, a stack with many windows outvotes a stack with few. Pooling in two steps removes that: first each stack
# is summed up for each finding, and then a second attention weighs the stacks. The weight of a token is the product of the two.


# %%
#| exporti
class StackAttention(FlatAttention):
    """A softmax within each stack, then one over the stacks that the study has."""

    def __init__(self, width: int, findings: int, roles: int) -> None:
        super().__init__(width, findings)
        self.roles = roles
        self.summary = nn.Sequential(nn.Linear(width, width), nn.Tanh())
        self.preference = nn.Parameter(torch.zeros(findings, 1, width))

    def forward(self, tokens: Tokens) -> tuple[Tensor, Tensor]:
        scores, lowest = self.scores(tokens), torch.finfo(torch.float32).min
        member = nn.functional.one_hot(tokens.role, self.roles).bool().mT & tokens.mask[:, None]  # (study, role, token)
        within = scores[:, :, None].masked_fill(~member[:, None], lowest).softmax(dim=-1)  # a role axis is added
        stacks = (within.flatten(1, 2) @ tokens.features).reshape(*within.shape[:3], -1)
        preferred = (self.summary(stacks) * self.preference).sum(dim=-1).float()
        between = preferred.masked_fill(~member.any(dim=-1)[:, None], lowest).softmax(dim=-1)[..., None]
        return (between * stacks).sum(dim=2), (between * within).sum(dim=2)


# %% [markdown]
# Take a study with six like tokens in one stack, two in another, one of padding, and a third role missing. Flat attention
# splits its weight by head count; two-step attention starts by giving each stack half.

# %%
role = torch.tensor([[0, 0, 0, 0, 0, 0, 1, 1, 0]])
tokens = Tokens(torch.ones(1, 9, 4), torch.zeros(1, 9, 3), role, torch.arange(9)[None], torch.arange(9)[None] < 8)
for pooling, first_stack in ((FlatAttention(4, findings=2), 0.75), (StackAttention(4, findings=2, roles=3), 0.5)):
    pooled, attention = pooling(tokens)
    assert pooled.shape == (1, 2, 4) and (attention[..., 8] == 0).all()
    assert torch.allclose(attention[..., :6].sum(dim=-1), torch.tensor(first_stack))

# %% [markdown]
# ## The head
#
# A head (`model.readouts`) maps the pooled features, and the tokens if it wants them, to (study, finding) logits. The plain one gives each finding
# its own weights over its own features: $z_c = \mathbf u_c^\top \mathbf r_c + b_c$.


# %%
#| exporti
class LinearReadout(nn.Module):
    def __init__(self, width: int, findings: int, dropout: float) -> None:
        super().__init__()
        self.dropout, self.linear = nn.Dropout(dropout), nn.Linear(width, findings)

    def forward(self, pooled: Tensor, tokens: Tokens) -> Tensor:
        logits: Tensor = (self.dropout(pooled) * self.linear.weight).sum(dim=-1) + self.linear.bias
        return logits


# %%
assert LinearReadout(4, findings=2, dropout=0)(pooled, tokens).shape == (1, 2)

# %% [markdown]
# ## Queries, gates and sharpness
#
# Plain attention asks one question of a study for each finding. `model.pooling = queries` asks three, in two different ways,
# and averages the answers.
#
# ### Two readers
#
# Each finding has two *queries*, so that it can look at two places, such as both horns of a meniscus. A token's key holds its features and its
# position $\mathbf p_j$ in the knee frame, so a query can ask for an appearance, a place, or both. Beside them stands *gated* attention, in
# which a sigmoid can shut off the features that a tanh lets through:
#
# $$s^\text{query}_{c,k,j} = \mathbf q_{c,k}^\top (K \mathbf h_j + P\,\mathrm{code}(\mathbf p_j)), \qquad
#   s^\text{gated}_{c,j} = \mathbf w_c^\top \big(\tanh V\mathbf h_j \odot \sigma(U\mathbf h_j)\big).$$
#
# The queries' results pass through a projection of their own and are averaged with the gated one. The readout is linear, so that is the mean
# of two heads' logits.


# %%
#| exporti
class QueryAttention(nn.Module):
    QUERIES = 2

    def __init__(self, width: int, findings: int) -> None:
        super().__init__()
        self.key, self.value = nn.Linear(width + 18, width), nn.Linear(self.QUERIES * width, width)
        self.queries = nn.ModuleList(nn.Linear(width, findings, bias=False) for _ in range(self.QUERIES))
        self.gated, self.score = nn.Linear(width, 2 * width), nn.Linear(width, findings, bias=False)

    def forward(self, tokens: Tokens) -> tuple[Tensor, Tensor]:
        features, scale = tokens.features, tokens.features.shape[-1] ** 0.5
        keys = self.key(torch.cat([features, position_code(tokens.position_mm)], dim=-1))
        asked = [attention_scores(query(keys) / scale, tokens).softmax(dim=-1) for query in self.queries]
        answers = self.value(torch.cat([attention @ features for attention in asked], dim=-1))
        content, gate = self.gated(features).chunk(2, dim=-1)
        gated = attention_scores(self.score(content.tanh() * gate.sigmoid()) / scale, tokens).softmax(dim=-1)
        return (answers + gated @ features) / 2, (torch.stack(asked).mean(dim=0) + gated) / 2


# %% [markdown]
# ## Larger bags
#
# Training is cheaper on a random share of each study's windows (`train.augment.keep`), while prediction reads them all. But a softmax
# dilutes. If one token scores $a$ and the other $K - 1$ score $b$, then at sharpness $\tau$ its weight is
#
# $$\frac{1}{1 + (K - 1)\,e^{-\tau (a - b)}}.$$
#
# The `sharpen` mixer multiplies every pooling's scores by `model.sharpness`, in prediction only. It sharpens a spurious maximum just as well,
# so the value is a setting to be tested, and no rule.


# %%
#| exporti
class Sharpening(nn.Module):
    def __init__(self, sharpness: float) -> None:
        super().__init__()
        self.sharpness = sharpness

    def forward(self, tokens: Tokens) -> Tokens:
        return tokens if self.training else replace(tokens, sharpness=self.sharpness)


# %% [markdown]
# One token stands 4 above the rest. Growing the bag from 50 to 200 costs it more than half of its weight, and a sharpness of 1.35 gives that back.

# %%
from cellmri.base.figures import figure


def weight_of_the_one(count, sharpen):
    index = torch.arange(count)[None]
    tokens = sharpen(Tokens(torch.zeros(1, count, 4), torch.zeros(1, count, 3), index, index, index >= 0))
    return attention_scores(4.0 * (index == 0)[..., None], tokens).softmax(dim=-1)[0, 0, 0].item()


sharp, counts = Sharpening(1.35), [10, 20, 50, 100, 200, 400, 800]
assert weight_of_the_one(200, sharp.train()) < weight_of_the_one(50, sharp.train()) / 2
assert abs(weight_of_the_one(200, sharp.eval()) - weight_of_the_one(50, sharp.train())) < 0.01
with figure(size=(5, 2.8)) as (drawn, axes):
    for sharpness in (1, 1.35, 1.75):
        weights = [weight_of_the_one(count, Sharpening(sharpness).eval()) for count in counts]
        axes.plot(counts, weights, marker=".", label=f"sharpness {sharpness}")
    axes.set(xlabel="tokens in the bag", ylabel="weight of the telling token")
    axes.legend()
drawn

# %% [markdown]
# A query can tell two like tokens apart by position alone, which plain attention cannot.

# %%
two = torch.zeros(1, 2, dtype=torch.long)
twins = Tokens(torch.ones(1, 2, 8), torch.tensor([[[20.0, 0, 0], [-20, 0, 0]]]), two, two, two == 0)
_, attention = QueryAttention(8, findings=3)(twins)
assert torch.allclose(attention.sum(dim=-1), torch.ones(1, 3)) and (attention[..., 0] != attention[..., 1]).all()
