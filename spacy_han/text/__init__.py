"""A string to tokens, sentences, n-grams and pinyin."""
