"""`/products`: the catalogue."""

from typing import TYPE_CHECKING

from fastapi import APIRouter, Depends, Request, Response

from adbandit_services.ranker.campaign_calls import CampaignCalls
from adbandit_services.ranker.openapi import Accepted
from adbandit_services.ranker.routing import PathId, refuse_other_methods, unambiguous
from adbandit_services.ranker.service import Service

if TYPE_CHECKING:
    from adbandit.campaigns.accounts import Accounts

_ONE = "/products/{id:anything}"


def router(service: Service) -> APIRouter:
    routes = APIRouter(tags=["storefronts"], dependencies=[Depends(unambiguous)])
    calls = CampaignCalls(service, service.settings.limits.body_bytes, "limits.body_bytes")

    @routes.put("/products", operation_id="put_products", response_model=Accepted)
    async def put_products(request: Request) -> Response:
        """Add or replace these products: all, or none. Rankers have them within five seconds."""

        def put(accounts: "Accounts", body: bytes) -> Accepted:
            return Accepted(accepted=accounts.put_products(body))

        return await calls.write(request, put)

    @routes.delete(_ONE, operation_id="delete_product", response_model=Accepted)
    async def delete_product(id: PathId, request: Request) -> Response:
        """Take a product out of the catalogue. Campaigns may go on naming it."""

        def delete(accounts: "Accounts", _: bytes) -> Accepted:
            accounts.delete_product(id)
            return Accepted(accepted=1)

        return await calls.write(request, delete)

    refuse_other_methods(routes, "/products", ["PUT"])
    refuse_other_methods(routes, _ONE, ["DELETE"])
    return routes
