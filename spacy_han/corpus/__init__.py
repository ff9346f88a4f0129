"""Users' files to Docs and DocBins: readers, splits, the training reader, word2vec."""
