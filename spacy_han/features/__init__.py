"""Docs to arrays: sentences, word ids, characters and pinyin, word pieces, n-grams."""
