// The shop's routes: results with sponsored listings on top, a product, and its purchase.
import { randomUUID } from "node:crypto";
import { fileURLToPath } from "node:url";
import { serve } from "@hono/node-server";
import { serveStatic } from "@hono/node-server/serve-static";
import { Hono } from "hono";
import { getCookie, setCookie } from "hono/cookie";
import { csrf } from "hono/csrf";
import { reportOrder, sponsored } from "./ads.js";
import { find, productsById } from "./catalogue.js";
import { type Listing, messagePage, productPage, resultsPage } from "./pages.js";

const YEAR = 365 * 24 * 3600;
const app = new Hono<{ Variables: { user: string } }>();

const file = (name: string) => serveStatic({ path: fileURLToPath(new URL(name, import.meta.url)) });
app.get("/track.js", file("track.js"));
app.get("/style.css", file("../style.css"));

app.use(csrf());

// An order finds its click by this id, so the auction and the purchase must carry the same one.
app.use(async (c, next) => {
  const known = getCookie(c, "user") ?? "";
  const user = /^[0-9a-f-]{36}$/.test(known) ? known : randomUUID();
  setCookie(c, "user", user, { httpOnly: true, sameSite: "Lax", maxAge: YEAR });
  c.set("user", user);
  c.header("Cache-Control", "private, no-cache"); // a token is for one view by one user
  await next();
});

app.get("/", async (c) => {
  const search = c.req.query("q")?.trim() ?? "";
  const category = c.req.query("category") ?? "";
  const organic = find(search, category);
  const organicIds = organic.map((product) => product.id);
  const winners = await sponsored(c.var.user, search, category, organicIds);

  const listings = new Map<string, Listing>();
  for (const { id, resolvedBidId } of winners) {
    const product = productsById.get(id);
    if (product) listings.set(id, { product, token: resolvedBidId });
  }
  for (const product of organic) {
    if (!listings.has(product.id)) listings.set(product.id, { product });
  }
  return c.html(resultsPage([...listings.values()], search, category));
});

app.get("/products/:id", (c) => {
  const product = productsById.get(c.req.param("id"));
  return product ? c.html(productPage(product)) : c.notFound();
});

// Every order is reported, sponsored or not: adbandit knows which of them follow a click.
app.post("/products/:id", (c) => {
  const product = productsById.get(c.req.param("id"));
  if (!product) return c.notFound();
  void reportOrder({
    id: randomUUID(),
    occurredAt: new Date().toISOString(),
    opaqueUserId: c.var.user,
    items: [{ productId: product.id, unitPrice: product.price, quantity: 1 }],
  });
  return c.redirect("/thanks", 303);
});

app.get("/thanks", (c) => c.html(messagePage("Thank you", "Your imaginary order is on its way.")));
app.notFound((c) => c.html(messagePage("Not found", "The shop has no such page."), 404));

const port = Number(process.env.PORT ?? 3000);
serve({ fetch: app.fetch, hostname: "127.0.0.1", port }, (bound) => {
  console.log(`The shop is listening on http://127.0.0.1:${bound.port}`);
});
