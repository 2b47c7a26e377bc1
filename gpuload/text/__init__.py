"""From text and chats to token ids, on the host. Only a user's tokenizer imports Hugging Face."""
