"""From a classified corpus to shares that can be published: `engine sample` and `engine estimate`."""
