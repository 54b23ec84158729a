"""BlackJAX's NUTS with a mass matrix that is diagonal plus low rank, as nutpie adapts it."""

from typing import Any

import blackjax
import jax

from gpkernels.samplers.blackjax_nuts import BlackJAXNUTS


class BlackJAXLowRank(BlackJAXNUTS):
    """NUTS tuned by `blackjax.window_adaptation_low_rank`."""

    def build_adaptation(self, **options: Any) -> Any:
        adaptation: Any = blackjax.window_adaptation_low_rank(blackjax.nuts, self.flat_target.log_density, **options)

        def run_adaptation(*arguments: Any) -> Any:
            """Continue from the last state of warm-up. BlackJAX returns the estimated mean, which is not a draw."""
            result, info = adaptation.run(*arguments)
            return result._replace(state=jax.tree.map(lambda states: states[-1], info.state)), None

        return adaptation._replace(run=run_adaptation)
