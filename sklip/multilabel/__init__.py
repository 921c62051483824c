"""Multi-label neighbour classifiers, and embeddings that suit them."""

from sklip.multilabel._brknn import BRkNN
from sklip.multilabel._ecc import ECCkNN
from sklip.multilabel._embedding import JaccardEmbedding
from sklip.multilabel._iblr import IBLR
from sklip.multilabel._mlknn import MLkNN
from sklip.multilabel._plot import plot_embedding

__all__ = ["IBLR", "BRkNN", "ECCkNN", "JaccardEmbedding", "MLkNN", "plot_embedding"]
