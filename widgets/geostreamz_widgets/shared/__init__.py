"""What all widgets share: panels, the timer that refreshes them, and their JavaScript and CSS."""
