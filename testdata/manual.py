"""Run the one example of a page that holds some text. usage: manual.py PAGE TEXT

A console example must print each line that it shows, in which an ellipsis stands for any text.
Other examples are printed, unless they are shell.
"""

import re
import subprocess
import sys
from pathlib import Path


def find(page: str, text: str) -> tuple[str, str]:
    manual = (Path(__file__).parent.parent / page).read_text()
    (block,) = [b for b in re.findall(r"(?ms)^```(\w+)\n(.*?)^```", manual) if text in b[1]]
    return block


def run_console(body: str) -> None:
    command, *shown = body.splitlines()
    done = subprocess.run(["bash", "-c", command.removeprefix("$ ")], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    print(done.stdout)
    # Off a terminal, a receipt is one line with no spaces.
    pieces = re.split("[…\n]", "\n".join(line.replace(" ", "").rstrip(",") for line in shown))
    if not re.search("(?s)" + ".*?".join(map(re.escape, filter(None, pieces))), done.stdout.replace(" ", "")):
        sys.exit("the output is not what the page shows")


def main() -> None:
    language, body = find(*sys.argv[1:])
    if language == "console":
        run_console(body)
    elif language == "sh":
        sys.exit(subprocess.run(["bash", "-ec", body]).returncode)
    else:
        print(body, end="")


if __name__ == "__main__":
    main()
