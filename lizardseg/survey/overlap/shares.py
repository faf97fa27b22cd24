"""Dividing overlapping shapes so that they cover their union once."""

import numpy as np
import shapely

from lizardseg.imagery.geometry import polygons

_SLIVER = 1e-9


def divide(shapes: np.ndarray) -> list[shapely.Geometry]:
    """Each shape's share. Ground goes to the shape with the nearest middle, or failing that the next that covers it.

    So a frame keeps what it saw from straight above. Of shapes with nearly the same middle, the first is preferred.
    """
    middles, areas = shapely.get_coordinates(shapely.centroid(shapes)), shapely.area(shapes)
    # One cell for each spot, so that the work stays linear when hundreds of frames are taken while hovering.
    seeds = np.unique((middles / (np.sqrt(np.median(areas)) / 20)).round(), axis=0, return_index=True)[1]
    bounds = shapely.box(*shapely.total_bounds(shapes))
    cells = shapely.voronoi_polygons(shapely.multipoints(middles[seeds]), extend_to=bounds, ordered=True)
    tree = shapely.STRtree(shapes)
    pieces: list[list[shapely.Geometry]] = [[] for _ in shapes]
    for seed, rest in zip(seeds, shapely.get_parts(cells) if len(seeds) > 1 else [bounds], strict=True):
        near = tree.query(rest)
        near = near[np.lexsort([near, np.hypot(*(middles[near] - middles[seed]).T).round(3)])]
        for index in near:
            if rest.intersects(shapes[index]):
                pieces[index].append(polygons(rest & shapes[index], _SLIVER * areas[index]))
                if (rest := polygons(rest - shapes[index], _SLIVER * areas[index])).is_empty:
                    break
    return [shapely.union_all(parts) or shapely.Polygon() for parts in pieces]
