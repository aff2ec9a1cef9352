"""One costly read for all the threads that want it, and for each as fresh as its own would be."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

Q = TypeVar("Q")
A = TypeVar("A")


class SharedRead(Generic[Q, A]):
    """Nobody gets the answer of a read that began before they asked. They share the next one."""

    def __init__(self) -> None:
        self._questions: list[Q] = []
        self._next: Future[A] = Future()
        self._joining = threading.Lock()
        self._reading = threading.Lock()

    def ask(self, question: Q, read: Callable[[list[Q]], A]) -> A:
        """`read` answers all the questions at once. Any asker's may be the one that is called."""
        with self._joining:
            self._questions.append(question)
            answer, is_first = self._next, len(self._questions) == 1
        if is_first:
            with self._reading:
                with self._joining:
                    questions, self._questions, self._next = self._questions, [], Future()
                try:
                    answer.set_result(read(questions))
                except BaseException as error:
                    answer.set_exception(error)
        return answer.result()
