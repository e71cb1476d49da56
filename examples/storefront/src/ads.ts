// All that the shop's server says to adbandit. The key stays in this file.
import assert from "node:assert";
import { setTimeout as sleep } from "node:timers/promises";
import { type Purchase, TopsortClient } from "@topsort/sdk";

const SLOTS = 2;
const TRIES = 8; // for an order, over about two minutes

// Without a `host`, the SDK would send your key and your users' searches to Topsort's own service.
// This example talks only to its own machine; in your shop, check for your ranker's name instead.
const ranker = new URL(process.env.RANKER_URL ?? "http://127.0.0.1:8000");
assert(
  ["127.0.0.1", "localhost", "[::1]"].includes(ranker.hostname),
  `RANKER_URL must be a loopback address, not ${ranker.hostname}`,
);
const apiKey = process.env.ADBANDIT_RANK_KEY;
assert(apiKey, "Set ADBANDIT_RANK_KEY to the service's rank_key");

// A page waits for its auction, but nobody waits for the report of an order.
const timeout = Number(process.env.AUCTION_TIMEOUT_MS ?? 250);
assert(timeout > 0, "AUCTION_TIMEOUT_MS must be a number above 0");
const auctions = new TopsortClient({ host: ranker.origin, apiKey, timeout });
const events = new TopsortClient({ host: ranker.origin, apiKey, timeout: 10_000 });

/** Where browsers report. In production it is the public address of your proxy. */
export const trackUrl = new URL("/track", ranker).href;

export interface Winner {
  id: string;
  resolvedBidId: string;
}

/** The sponsored products for a page. If adbandit fails there are none, and the page goes on. */
export async function sponsored(
  user: string,
  search: string,
  category: string,
  organicIds: string[],
): Promise<Winner[]> {
  const auction = {
    type: "listings" as const,
    slots: SLOTS,
    opaqueUserId: user, // the SDK's types lack this field of the protocol, but it is sent
    searchQuery: search || undefined,
    category: category ? { id: category } : undefined,
    products: search || category ? undefined : { ids: organicIds },
  };
  try {
    const { results } = await auctions.createAuction({ auctions: [auction] });
    return results[0]?.winners ?? [];
  } catch (error) {
    console.error("No sponsored listings:", error);
    return [];
  }
}

/** Its id makes a repeat harmless. A real shop would use its job queue, which survives restarts. */
export async function reportOrder(order: Purchase): Promise<void> {
  for (let tried = 0; tried < TRIES; tried++) {
    if (tried) await sleep(500 * 2 ** tried);
    try {
      const { ok } = await events.reportEvent({ purchases: [order] });
      if (ok) return;
    } catch (error) {
      console.error(`Order ${order.id} was not accepted:`, error);
      // The SDK gives a failed connection the status 500. A refusal would only be repeated.
      if ((error as { status?: number }).status !== 500) return;
    }
  }
  console.error(`Order ${order.id} was never reported`);
}
